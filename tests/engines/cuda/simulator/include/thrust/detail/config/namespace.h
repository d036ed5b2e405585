// CuPy's complex.cuh takes these from Thrust, whose own header would bring in much that g++ cannot compile.
#pragma once

#define THRUST_NAMESPACE_BEGIN namespace thrust {
#define THRUST_NAMESPACE_END }
#define THRUST_NS_QUALIFIER ::thrust
