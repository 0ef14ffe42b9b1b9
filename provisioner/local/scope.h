/* Which volumes, PVs and records a pass looks at: those that were touched since the last one, those with work
 * under way, and all that are tied to these by a path, a name or shared bytes, directly or through others.
 * What lies outside cannot change a fact of what lies inside.
 *
 * Whoever changes one of the three outside a pass touches it, or something that it was tied to before. */
#pragma once

#include "provisioner/local/inventory.h"

typedef struct Scope Scope;

/* Its first pass looks at everything. */
Scope *scope_new(Provisioner *owner);
void scope_free(Scope *scope);

/* None of these asks for a pass. What is new in the middle of one joins it. */
void scope_touch_volume(const Volume *volume);
void scope_touch_pv(Scope *scope, const char *name);
void scope_touch_record(Scope *scope, const char *key);
void scope_touch_all(Scope *scope);
/* The same, for when records have been freed outside a pass: the volumes let go of theirs. */
void volumes_unlink_records(const Provisioner *provisioner);

/* Around a pass. Unless that got as far as the plans, its scope is part of the next one. */
void scope_open(Scope *scope);
void scope_close(Scope *scope, bool planned);

/* During a pass: its volumes in order of path, and then NULL. */
Volume *scope_first(const Provisioner *provisioner);
Volume *scope_next(const Volume *volume);
/* New arrays of its borrowed Pv and Record. There are no PVs until the index is ready. */
GPtrArray *scope_pvs(const Provisioner *provisioner);
GPtrArray *scope_records(const Provisioner *provisioner);
