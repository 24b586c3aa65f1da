//! All that touches aya and perf events.
