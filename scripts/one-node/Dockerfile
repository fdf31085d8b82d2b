FROM scratch
COPY root /
ENV PATH=/bin LD_LIBRARY_PATH=/lib
CMD ["busybox", "sleep", "inf"]
