# stepbox serve. docs/guides/server.md says how to run it.

ARG PYTHON=3.13

FROM python:${PYTHON} AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:${PYTHON}-slim
# What the code may import, beyond the standard library.
ARG PACKAGES="matplotlib numpy pandas"
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(echo /wheels/*.whl)[serve]" ${PACKAGES} \
    && python -m compileall -q -x '/(site-packages|test)/' /usr/local/lib \
    && useradd --create-home stepbox
USER stepbox
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"]
# It does not start without STEPBOX_TOKEN.
ENTRYPOINT ["stepbox", "serve", "--host", "0.0.0.0"]
