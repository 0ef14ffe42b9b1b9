/* What proves a disk clean: the fingerprint in its record, for as long as the disk still matches it. */
#pragma once

#include "provisioner/local/volume.h"

/* Takes a proof that is lacking, and notes what contradicts one. */
void proof_review(Volume *volume, bool cut_off);
/* Whether that needs a look at the content, which can be taken now. */
bool proof_awaits_look(const Volume *volume);
ContentFact proof_content(const Volume *volume);
/* Whether an Available device has grown beyond it, by however little. */
bool proof_is_outgrown(const Volume *volume);
