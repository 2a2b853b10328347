// Millpond for C++17: move-only handles that wrap millpond.h. The comments of that header on threads and
// errors apply here too.
//
// A call that fails throws millpond::Error. With -fno-exceptions, or MILLPOND_NO_EXCEPTIONS defined,
// it returns an Expected instead.
#ifndef MILLPOND_HPP
#define MILLPOND_HPP

#include "millpond/config.hpp"
#include "millpond/delivery.hpp"
#include "millpond/pipeline.hpp"
#include "millpond/result.hpp"
#include "millpond/row.hpp"
#include "millpond/sink.hpp"

#endif
