# The image that `launch/gke.sh build` makes.
FROM python:3.14-slim

ARG EXTRAS=tpu,gcs
ENV PYTHONUNBUFFERED=1
WORKDIR /app

# .dockerignore lets through only what the package is built from.
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip pip install --editable ".[${EXTRAS}]"
