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
    && useradd --create-home stepbox && install -d -o stepbox -m 700 /store
USER stepbox
EXPOSE 8080
# The file has the scheme and the port that the flags gave. No certificate names that address.
HEALTHCHECK CMD ["python", "-c", "import http.client as h, ssl; \
scheme, _, place = open('/tmp/stepbox-url').read().partition('://'); \
c = h.HTTPConnection(place) if scheme == 'http' else h.HTTPSConnection(place, context=ssl._create_unverified_context()); \
c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
# It does not start without STEPBOX_TOKEN. Docker kills it 10 s after SIGTERM, so steps get half of
# that and saving the rest. A later --drain wins, and needs a longer --stop-timeout of Docker's.
ENTRYPOINT ["stepbox", "serve", "--host", "0.0.0.0", "--url-file", "/tmp/stepbox-url", "--drain", "5"]
