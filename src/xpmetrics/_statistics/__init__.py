"""Small summaries of samples that merge. Pure array API: no library is named here."""
