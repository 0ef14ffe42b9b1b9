/* Why a volume is held. The names are in `list --json` and in metric labels. */
#pragma once

typedef enum {
    HOLD_NONE,
    /* the disk */
    HOLD_NO_CLASS,
    HOLD_MISSING,
    HOLD_NOT_MOUNTED,
    HOLD_UNSUITABLE,
    HOLD_UNREADABLE,
    HOLD_IDENTITY_CHANGED,
    HOLD_AMBIGUOUS,
    HOLD_FAILING,
    HOLD_READ_ONLY,
    HOLD_RESIZED,
    HOLD_IN_USE,
    /* its past, and its neighbours */
    HOLD_RECORD_DAMAGED,
    HOLD_DUPLICATE,
    HOLD_SHARED,
    HOLD_OVERLAP,
    HOLD_PV_MISMATCH,
    HOLD_FOREIGN_PV,
    HOLD_CONTESTED,
    HOLD_ORPHAN,
    HOLD_UNKNOWN_DATA,
    HOLD_NODE_RENAMED,
    HOLD_RETAINED,
    HOLD_CLASS_CHANGED, /* only ever the reason of a withdrawal */
    /* a step that cannot be carried out */
    HOLD_API_UNREACHABLE,
    HOLD_API_REFUSED,
    HOLD_PV_TERMINATING,
    HOLD_NO_STORAGE_CLASS,
    HOLD_NODE_UNUSABLE,
    HOLD_RECORD_UNSAVED,
    HOLD_DIRECTORY_HUNG,
    HOLD_OTHER_NODE,
    HOLD_CLAIM_EXISTS,
    HOLD_STRAY_FILES,
    HOLD_WIPE_FAILED,
    HOLD_WIPE_STALLED,
    HOLD_COUNT,
} HoldReason;

typedef struct {
    HoldReason reason;
    char *message;
    char *holder; /* who is in the way, or NULL */
    char *remedy;
} Hold;

typedef struct Volume Volume;

const char *hold_reason_name(HoldReason reason);

/* Puts the reason into words for this volume. `cause` is the error behind a step's failure, or NULL. */
Hold hold_explain(const Volume *volume, HoldReason reason, const char *cause);
/* How to replace a PV that is for another node by one for this volume, as a remedy. */
char *hold_explain_move(const Volume *volume, const char *pv_name);
void hold_clear(Hold *hold);
