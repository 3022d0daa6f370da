# Every key and its default. Names are Dassl's; keys that Dassl lacks are marked "new".
VERSION: 1
OUTPUT_DIR: ./output
RESUME: ""
SEED: 1
USE_CUDA: true
VERBOSE: true
DEVICE: auto  # new: auto, cpu, mps, cuda or cuda:N
PRECISION: auto  # new: auto, bf16, fp16 or fp32, for matrix products
PROTOCOL: ""  # new: base2new, fewshot or transfer; set for you

INPUT:
  SIZE: []  # this and the next three come from the backbone when empty
  INTERPOLATION: ""
  PIXEL_MEAN: []
  PIXEL_STD: []
  TRANSFORMS: [random_resized_crop, random_flip, normalize]  # also colorjitter, randomgrayscale
  RRCROP_SCALE: [0.08, 1.0]
  COLORJITTER_B: 0.4
  COLORJITTER_C: 0.4
  COLORJITTER_S: 0.4
  COLORJITTER_H: 0.1
  RGS_P: 0.2

DATASET:
  ROOT: ""
  NAME: ""
  NUM_SHOTS: -1  # -1: every training image
  SUBSAMPLE_CLASSES: all  # all, base or new
  TEMPLATE: ""  # new: a prompt such as "a photo of a {}, a type of bird."; empty: the data set's own
  SOURCE: ""  # new: the data set that a transferred model was trained on
  SOURCE_DOMAINS: []
  TARGET_DOMAINS: []

DATALOADER:
  NUM_WORKERS: -1  # threads that load images; -1: up to 16 beside a GPU, otherwise none
  TRAIN_X:
    SAMPLER: RandomSampler  # new: OneClassSampler, whose batches are of one class if every class can fill one
    BATCH_SIZE: 32
    DROP_LAST: true  # new: as in Dassl, leave out an epoch's short last batch
  TEST:
    SAMPLER: SequentialSampler
    BATCH_SIZE: 100

MODEL:
  INIT_WEIGHTS: ""  # a checkpoint to start training from
  BACKBONE:
    NAME: ViT-B/16
    WEIGHTS: ""  # new: a local file with that architecture's weights
  HEAD:
    NAME: ""

OPTIM:
  NAME: adam  # sgd, adam, amsgrad, adamw or rmsprop
  LR: 0.0003
  WEIGHT_DECAY: 0.0005
  MOMENTUM: 0.9
  SGD_DAMPNING: 0.0
  SGD_NESTEROV: false
  RMSPROP_ALPHA: 0.99
  ADAM_BETA1: 0.9
  ADAM_BETA2: 0.999
  ADAM_EPS: 1.0e-8  # new
  MAX_EPOCH: 10
  STEPS_PER_SHOT: 0  # new: also end after this many steps times the images a class; MAX_EPOCH 0 then sets no limit
  LR_SCHEDULER: single_step  # cosine, single_step or multi_step; new: cosine_by_step, which moves at every step
  MIN_LR: 0.0  # new: where a cosine ends
  STEPSIZE: [-1]
  GAMMA: 0.1
  WARMUP_EPOCH: -1
  WARMUP_TYPE: linear  # constant or linear
  WARMUP_CONS_LR: 1.0e-5
  WARMUP_MIN_LR: 1.0e-5

TRAIN:
  CHECKPOINT_FREQ: 0  # also keep the model of every Nth epoch
  PRINT_FREQ: 10
  CUDA_GRAPH: false  # new: on an NVIDIA GPU, replay the forward and backward pass as one CUDA graph

TEST:
  SPLIT: test  # test or val
  SAMPLE: 0  # new: score a fixed, stratified sample of this many images
  UNSEEN: false  # new: use a method's rule for unseen classes, even if the protocol's classes are seen
  FINAL_MODEL: last_step  # or best_val
  NO_TEST: false
  PER_CLASS_RESULT: false

TRAINER:
  NAME: ""
