# From the repository's root: docker build -f docker/Dockerfile -t bodl .

# Kernels are compiled into the image for a whole family of processors, so that a worker starts at
# once on any host, and on a read-only file system. x86-64-v3 means AVX2.
FROM python:3.11-slim AS base-amd64
ENV NUMBA_CPU_NAME=x86-64-v3

FROM python:3.11-slim AS base-arm64
ENV NUMBA_CPU_NAME=generic

FROM base-${TARGETARCH} AS base
ENV NUMBA_CPU_FEATURES="" \
    BODL_CACHE_DIR=/opt/bodl/cache \
    PATH=/opt/bodl/bin:$PATH
# LightGBM is linked with OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
# Optional parts of the package, such as [protobuf,parquet].
ARG EXTRAS="[protobuf]"
WORKDIR /source
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY producers producers
COPY worker worker
RUN python -m venv /opt/bodl \
    && pip install --no-cache-dir ".${EXTRAS}" \
    && pip uninstall --yes pip setuptools \
    && bodl prepare --no-jars \
    && chmod -R a+rX /opt/bodl

FROM base
COPY --from=build /opt/bodl /opt/bodl
RUN install -d -o 10001 -g 10001 /var/lib/bodl
VOLUME /var/lib/bodl
ENV PYTHONDONTWRITEBYTECODE=1 \
    BODL_STATE_DIR=/var/lib/bodl
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["bodl"]
CMD ["run"]
