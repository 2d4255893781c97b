# Any Debian-like image with python3 (3.11 or later) and its venv module will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/streamproc
COPY pyproject.toml README.md LICENSE /source/
COPY streamproc /source/streamproc
RUN /opt/streamproc/bin/pip install --no-cache-dir '/source[query]'

FROM ${BASE}
RUN useradd --uid 10001 --create-home --home-dir /var/lib/streamproc streamproc
COPY --from=build /opt/streamproc /opt/streamproc
ENV PATH=/opt/streamproc/bin:$PATH \
    STREAMPROC_HTTP_ADDRESS=0.0.0.0:4195
USER 10001
WORKDIR /var/lib/streamproc
EXPOSE 4195
ENTRYPOINT ["streamproc"]
CMD ["-c", "/etc/streamproc/config.yaml"]
