#pragma once

#include "agent/control_socket.h"
