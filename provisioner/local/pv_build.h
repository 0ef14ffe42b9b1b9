#pragma once

#include "provisioner/local/pv.h"
