// What is simulated. __init__.py declares the same fields.
#pragma once

struct Machine {
    int gpus = 2;
    int architecture = 90;
    int processors = 3;
    int shared_bytes = 64 << 10;  // the most for a block on sm_75, the oldest architecture of CUDA 13
    bool backwards = false;       // whether threads and blocks take their turns last to first
    int gpus_used = 0;            // a bit for each GPU on which memory has been allocated
    int graph_nodes = 0;          // of the latest capture
};

extern Machine machine;
extern thread_local int current_gpu;

// The driver and the runtime number these alike.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_TIMEOUT = 702,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    STREAM_CAPTURE_UNSUPPORTED = 900,
};
