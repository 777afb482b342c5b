from .writer import write_reports as write_reports
