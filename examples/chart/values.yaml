image: sluice-shop:0.1.0
# The image that Sluice itself runs from. It has the sluice command.
sluiceImage: sluice:0.1.0
config: {VERSION: v1}
# Whether Helm keeps a ConfigMap after an upgrade stops referring to it.
keepConfig: true
release:
  steps:
  - {weight: 20, duration: 1m}
