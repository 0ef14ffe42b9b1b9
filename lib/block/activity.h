#pragma once

#include "lib/block/usage.h"
