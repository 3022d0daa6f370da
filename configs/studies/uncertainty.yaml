# Does low confidence mark the images on which the image adapters hurt?
method: a3b2
analysis: uncertainty
panels:
  Variant:
    A3B2: {}
