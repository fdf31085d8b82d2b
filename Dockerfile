# The operator, the sidecar and the command line. `make image` builds them first, statically linked.
FROM scratch
COPY target/static/sluice-operator target/static/sluice-sidecar target/static/sluice /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["sluice", "--help"]
