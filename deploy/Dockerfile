# From the top of the repository: docker build -f deploy/Dockerfile -t maybed .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps the flag away from build scripts and macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" \
    && mkdir -p /out/data \
    && cp "target/$target/release/maybed" /out/

FROM scratch
COPY --from=build /out/maybed /usr/local/bin/maybed
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PATH=/usr/local/bin MAYBED_LISTEN=0.0.0.0:8673 MAYBED_DATA_DIR=/data
VOLUME /data
EXPOSE 8673
HEALTHCHECK --interval=15s --timeout=5s --start-period=1m CMD ["maybed", "ping"]
ENTRYPOINT ["maybed"]
CMD ["serve"]
