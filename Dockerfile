FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin cupo \
    && install -D -s target/release/cupo /out/bin/cupo \
    && ln -s cupo /out/bin/ratelimit \
    && mkdir /out/data

# glibc, libgcc and CA certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/ /bin/
COPY --from=build --chown=65532:65532 /out/data/ /var/lib/cupo/
USER 65532:65532
WORKDIR /var/lib/cupo
EXPOSE 8080 8081
# Under this name cupo reads the variables of envoyproxy/ratelimit. Any other command replaces it: `cupo serve ...`.
CMD ["/bin/ratelimit"]
