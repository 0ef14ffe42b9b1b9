/* What a scalar without quotes means in YAML 1.1, as Kubernetes reads it: no dates and no base 60. */
#pragma once

#include "lib/yaml/tree.h"

YamlType yaml_scalar_type(const char *text);

/* Each returns whether the text is of that type, and sets the value only then. */
bool yaml_scalar_flag(const char *text, bool *ret_flag);
bool yaml_scalar_integer(const char *text, int64_t *ret_integer);
bool yaml_scalar_real(const char *text, double *ret_real);
