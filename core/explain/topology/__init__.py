"""What topology has to do with a wait, and what is amiss in the labels that it rests on."""
