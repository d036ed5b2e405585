// Work waits on its stream until the host waits for it. So a buffer that the host reuses too soon, or a result that
// another stream reads too soon, gives wrong numbers.
#pragma once

#include <functional>

#include "machine.h"

struct Stream;
using Work = std::function<Status()>;

// It goes into the graph instead if the stream is being captured. `name` is for the log.
Status enqueue(Stream* stream, const char* name, Work work);
bool is_capturing(Stream* stream);

extern "C" Status cudaStreamSynchronize(Stream* stream);
extern "C" Status cudaDeviceSynchronize();
