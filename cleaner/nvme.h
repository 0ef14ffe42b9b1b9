/* NVMe's Format command. It needs privileges and a filter cannot tell it from a Sanitize, so the agent sends
 * it and the sandboxed child never can. */
#pragma once

#include "lib/block/traits.h"

#define NVME_IDENTIFY_BYTES 4096

/* Returns the namespace's id. Fails with EOPNOTSUPP, saying why, unless the device is a whole NVMe namespace
 * and formatting it can be shown to reach no other. Any other error is a failure to ask. Blocks. */
int nvme_check_format(int fd, GError **error);

/* Checks again, then erases the namespace's user data and keeps its layout. Blocks. */
int nvme_format(int fd, GError **error);

/* Adds what an NVMe drive says about deallocated blocks, if it can be asked. Blocks. */
void nvme_refine_traits(int fd, DiskTraits *traits);
void nvme_judge_deallocation(const uint8_t namespace[NVME_IDENTIFY_BYTES], DiskTraits *traits);

/* The decision, from the answer to Identify Controller. Returns 0 if there can be no other namespace, and
 * otherwise which list of namespaces (a CNS value of Identify) must pass nvme_judge_namespaces(). */
int nvme_judge_controller(const uint8_t controller[NVME_IDENTIFY_BYTES], GError **error);
int nvme_judge_namespaces(const uint8_t list[NVME_IDENTIFY_BYTES], uint32_t id, GError **error);

/* Dword 10 of the Format command, from the answer to Identify Namespace. */
uint32_t nvme_format_dword(const uint8_t namespace[NVME_IDENTIFY_BYTES]);
