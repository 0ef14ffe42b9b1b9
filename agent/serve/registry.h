#pragma once

#include "lib/daemon/registry.h"
