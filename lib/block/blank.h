#pragma once

#include "lib/block/content.h"
