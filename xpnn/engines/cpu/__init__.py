"""The CPU engine: the whole minibatch loop as threaded vector code, generated for this processor through LLVM."""
