/* What passes between the agent and the sandboxed child. Both are the same binary, so plain structs do. */
#pragma once

#include "cleaner/spec.h"
#include "lib/block/traits.h"

#define CHILD_DEVICE_FD 3
#define CHILD_PIPE_FD 4
#define SEED_BYTES 16
#define MAX_PARTITIONS 256 /* the kernel's own limit */

typedef struct {
    uint64_t offset;
    uint64_t length;
} Extent;

typedef struct {
    uint64_t offset;
    uint32_t pass;        /* the random passes, then the zero passes, then the rest of the plan's steps */
    uint32_t unsupported; /* a bit for each mechanism that the device lacks, */
    uint32_t left_data;   /* and for each that failed verification */
    uint16_t errors[ZERO_BY_COUNT]; /* the errno value of each that failed otherwise, or 0 */
} ErasePosition;

typedef struct {
    int parent;
    WipeMethod method;
    unsigned passes;
    WipeVerify verify;
    uint64_t rate_limit;
    WipeThin thin;
    uint64_t size;
    unsigned sector;
    uint8_t seed[SEED_BYTES]; /* decides the random stream, the markers and where they go */
    ErasePosition start;
    bool unwritten; /* the kernel has counted no write since the try that ended at `start` */
    bool formatted; /* the agent has just done what MESSAGE_FORMAT asked */
    DiskTraits traits;
    unsigned partition_count;
    Extent partitions[MAX_PARTITIONS];
} EraseRequest;

typedef enum {
    PHASE_PREPARE,
    PHASE_SHRED,
    PHASE_ZERO,
    PHASE_DISCARD,
    PHASE_SIGNATURES,
    PHASE_VERIFY,
    PHASE_TRIM,
    PHASE_COUNT,
} ErasePhase;

typedef enum {
    MESSAGE_PROGRESS,
    MESSAGE_CHECKPOINT, /* everything before `position` is flushed */
    MESSAGE_RESUMED,
    MESSAGE_RESTARTED, /* the disk is not as the checkpoint left it */
    /* Each of the rest is a child's last. */
    MESSAGE_FORMAT, /* the markers are in place, and formatting needs privileges */
    MESSAGE_DONE,
    MESSAGE_FAILED,
} MessageKind;

typedef struct {
    uint32_t kind;
    uint32_t phase;
    ErasePosition position;
    uint64_t done;
    uint64_t total;
    uint64_t verified; /* bytes that were read back after the last write */
    uint32_t mechanism;
    uint32_t trimmed;
    int32_t trim_errnum; /* why a trim was given up, or 0; EILSEQ if it did not leave zeroes */
    int32_t errnum;
    char text[200];
} EraserMessage;
