//! Tables, flame graphs, and source and assembly views.
