# From the top of a clone: docker build -f deploy/Dockerfile -t agentplatform .
FROM python:3.15-slim-trixie AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/agentplatform uv sync --locked --no-dev --extra s3 --no-editable --compile-bytecode

FROM python:3.15-slim-trixie
# Pango is for PDFs, and PostgreSQL's client for `backup` and `restore`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0 fonts-dejavu-core postgresql-client \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home agentplatform \
    && install -d -o agentplatform -m 700 /data /data/files
COPY --from=build /opt/agentplatform /opt/agentplatform
ENV PATH=/opt/agentplatform/bin:$PATH AGENTPLATFORM_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["agentplatform"]
CMD ["serve", "--host", "0.0.0.0"]
