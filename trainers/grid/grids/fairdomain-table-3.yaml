extends: fairdomain-table-1
title: FairDomain, table 3
attributes: [ethnicity]
