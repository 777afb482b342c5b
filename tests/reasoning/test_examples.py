from antmoot.reasoning.examples import load_knowledge


def test_load_knowledge_strips_gsm8k_markup(tmp_path):
    (file := tmp_path / "solved.csv").write_text(
        'question,answer\nAdd 2 and 3.,"So 2+3 = <<2+3=5>>5\n#### 5"\n'
    )
    assert load_knowledge(file).examples[0].solution == "So 2+3 = 5\nAnswer: 5"
