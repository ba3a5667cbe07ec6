//! pgevents
