//! Finding the call frame information that covers an address.
