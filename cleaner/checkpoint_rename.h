#pragma once

#include "cleaner/checkpoint.h"
