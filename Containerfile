# The server, in front of remote models. Untested: this image has not been built or run.
FROM docker.io/library/python:3.14-slim
COPY . /source
RUN pip install --no-cache-dir /source && useradd --create-home antmoot
USER antmoot
EXPOSE 8000
# It listens beyond loopback, so it starts only with ANTMOOT_SERVER_KEY set.
ENTRYPOINT ["antmoot", "serve", "--host", "0.0.0.0"]
