FROM scratch
COPY target/static/shop /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["shop", "serve"]
