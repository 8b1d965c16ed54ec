# Declarations of the C++ core, of DLPack, and of the C++ that the binding has of its own.
