# From the root of the repository: docker build -f examples/containers/Dockerfile -t cudaipc .

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN make deb && cargo build --locked --release --example consumer

# This release has GStreamer 1.24, the first that needs no copy at either end.
FROM ubuntu:24.04
COPY --from=build /src/target/debian/ /packages/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /packages/*.deb \
        gstreamer1.0-tools gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o ubuntu /run/cudaipc
COPY --from=build /src/target/release/examples/consumer /usr/local/bin/analytics

# The decoder's library comes with "video".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 1000
CMD ["cudaipc", "doctor"]
