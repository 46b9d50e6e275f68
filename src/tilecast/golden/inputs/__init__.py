"""Hard inputs for each kind of step: those on which a wrong kernel shows its fault."""
