# The image for deploy/serve:  docker build --tag muster .
# For a smaller one, name only the extras that you use:  --build-arg EXTRAS=notify
FROM python:3.11-slim AS build
ARG EXTRAS=ec2,gce,notify
WORKDIR /build
COPY LICENSE README.md pyproject.toml ./
COPY src src
RUN python -m venv /opt/muster && /opt/muster/bin/pip install --no-cache-dir ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/muster /opt/muster
# The root file system may be read-only, and OpenShift picks a user of its own, so the home is where any user can write.
ENV HOME=/tmp PATH=/opt/muster/bin:$PATH
# Kubernetes can verify runAsNonRoot only of a number.
USER 65532:65532
EXPOSE 8470
ENTRYPOINT ["muster"]
