/* The settings in effect, for people. */
#pragma once

#include "provisioner/local/settings.h"

/* Every setting with its default filled in, as a configuration file that means the same. */
char *config_summary(const Settings *settings);
