# The proxy and its console. The word vectors are inside, so a container needs no network but its upstream and its store.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/ctxbudget && /opt/ctxbudget/bin/pip install --no-cache-dir '/source[proxy,redis]'
# To use a mirror of the model hub, build with --build-arg HF_ENDPOINT=...
ARG HF_ENDPOINT
RUN /opt/ctxbudget/bin/ctxbudget warm --to /opt/ctxbudget/vectors && chmod -R a+rX /opt/ctxbudget/vectors

FROM python:3.11-slim
COPY --from=build /opt/ctxbudget /opt/ctxbudget
RUN useradd --uid 10001 ctxbudget && install --directory --owner ctxbudget /data
ENV PATH=/opt/ctxbudget/bin:$PATH \
    CTXBUDGET_HOME=/data \
    CTXBUDGET__DEFAULT__RANKING__VECTORS=/opt/ctxbudget/vectors \
    HF_HUB_OFFLINE=1
USER 10001
VOLUME /data
EXPOSE 8787
HEALTHCHECK --start-period=30s CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8787/readyz')"]
ENTRYPOINT ["ctxbudget", "serve", "--host", "0.0.0.0"]
