DATASET:
  NAME: "ImageNetV2"
