/* The Controller service over gRPC. */
#pragma once

#include "provisioner/csi/grpc/service.h"
#include "provisioner/csi/volumes.h"

/* A new table of the methods that this back end can serve. Their `self` is a CsiController. */
CsiMethod *csi_controller_methods(const VolumeOps *ops);

/* Pages of a list that may change between them. Items are ordered by a hash of their handle, and a token is
 * the hash of the last one sent. So it is short, holds for any replica, and outlives its item.
 * A `most` of 0 is no limit. An empty token is the start, and follows the last page. */
int paging_check(int32_t most, const char *token, GError **error);
/* The page and the next token belong to the call, and the items to the list. */
GPtrArray *paging_cut(Call *call, const GPtrArray *list, size_t handle_offset, int32_t most,
                      const char *token, char **ret_next);
