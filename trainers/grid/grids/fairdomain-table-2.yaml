extends: fairdomain-table-1
title: FairDomain, table 2
attributes: [race]
