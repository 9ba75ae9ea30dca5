# SGLang's image with the guard in it. This file has never been built.
#   docker build -t sglang-grammar-guard .
ARG SGLANG_IMAGE=lmsysorg/sglang:v1.0.1

FROM python:3.11-slim-bookworm AS wheel
WORKDIR /src
COPY . .
RUN scripts/wheel

FROM ${SGLANG_IMAGE}
# With --no-deps, pip leaves the image's own SGLang and torch alone. They bring the other requirements.
RUN --mount=from=wheel,source=/src/dist,target=/wheels \
    python3 -m pip install --no-cache-dir --no-deps /wheels/*.whl jsonschema-rs==0.66.1 lark==1.3.1
