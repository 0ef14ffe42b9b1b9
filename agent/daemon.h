#pragma once

#include "lib/daemon/daemon.h"
