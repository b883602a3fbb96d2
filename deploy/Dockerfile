# One image for the server and the sites. From the repository's root:
#   docker build -f deploy/Dockerfile -t glaucofed .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY common common
COPY server server
COPY clients clients
COPY deploy/glaucofed deploy/glaucofed
RUN python -m venv /opt/glaucofed && /opt/glaucofed/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/glaucofed /opt/glaucofed
RUN useradd --uid 10001 --home-dir /data --create-home glaucofed
ENV PATH=/opt/glaucofed/bin:$PATH PYTHONUNBUFFERED=1
USER glaucofed
WORKDIR /data
VOLUME /data
EXPOSE 8443
ENTRYPOINT ["glaucofed"]
CMD ["--help"]
