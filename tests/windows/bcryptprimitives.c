/* The one function that Rust's standard library needs from a library that Wine 8 lacks. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *into, SIZE_T size) { return RtlGenRandom(into, size); }
