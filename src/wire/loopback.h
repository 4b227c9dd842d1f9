#pragma once

// Where a session's listeners really are. This header is C as well as C++.
//
// The kernel chooses each one's port, so that no session can take a port from another or from the
// machine. Its address is 127.N.H.L, where H and L are the bytes of the port that the code asked
// for, or zeros, and N says which address it asked for. The shim shows the code what it asked for.

// NOLINTBEGIN(modernize-*, performance-enum-size, cppcoreguidelines-use-enum-class)
enum { kLoopbackNet = 127, kAskedForLoopback = 250, kAskedForAny = 251 };
// NOLINTEND(modernize-*, performance-enum-size, cppcoreguidelines-use-enum-class)
