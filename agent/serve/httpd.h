#pragma once

#include "lib/daemon/httpd.h"
