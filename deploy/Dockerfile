# Build from the project's root: docker build --file deploy/Dockerfile --tag apportion:0.1.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/apportion && /opt/apportion/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/apportion /opt/apportion
ENV PATH=/opt/apportion/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 9090
ENTRYPOINT ["apportion"]
CMD ["kube", "--listen", "0.0.0.0:9090"]
